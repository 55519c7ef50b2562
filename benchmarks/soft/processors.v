// Each processor behind one bus, whose memory gives `rdata` on the edge after `read`.
// Both leave out all that the program does not use: counters, interrupts, traps and CSRs.
module processor(
  input clk, rst,
  output read, output [3:0] write, output [31:0] address, wdata, input [31:0] rdata
);
`ifdef SERV
  wire fetches, accesses, writes;
  wire [3:0] bytes;
  wire [31:0] instruction_address, data_address;
  reg done;
  always @(posedge clk) done <= !rst && (fetches || accesses) && !done;
  assign read = (fetches || accesses && !writes) && !done;
  assign write = accesses && writes && !done ? bytes : 4'b0;
  assign address = fetches ? instruction_address : data_address;
  serv_rf_top #(`PARAMETERS, .WITH_CSR(0)) core(
    .clk(clk), .i_rst(rst), .i_timer_irq(1'b0), .i_ext_rd(32'b0), .i_ext_ready(1'b0),
    .o_ibus_adr(instruction_address), .o_ibus_cyc(fetches), .i_ibus_rdt(rdata),
    .i_ibus_ack(done && fetches),
    .o_dbus_adr(data_address), .o_dbus_dat(wdata), .o_dbus_sel(bytes), .o_dbus_we(writes),
    .o_dbus_cyc(accesses), .i_dbus_rdt(rdata), .i_dbus_ack(done && !fetches));
`else
  // The look-ahead port lets block RAM answer with no wait.
  wire writes;
  wire [3:0] bytes;
  assign write = writes ? bytes : 4'b0;
  picorv32 #(`PARAMETERS, .ENABLE_COUNTERS(0), .CATCH_MISALIGN(0), .CATCH_ILLINSN(0)) core(
    .clk(clk), .resetn(!rst), .irq(32'b0), .mem_ready(1'b1), .mem_rdata(rdata),
    .pcpi_wr(1'b0), .pcpi_rd(32'b0), .pcpi_wait(1'b0), .pcpi_ready(1'b0),
    .mem_la_read(read), .mem_la_write(writes), .mem_la_addr(address), .mem_la_wdata(wdata),
    .mem_la_wstrb(bytes));
`endif
endmodule

// A processor with two block RAMs, a port for a byte of a sample and one for a byte of a result.
module computer(input clk, rst, input [7:0] sample, output reg [7:0] result);
  wire read;
  wire [3:0] write;
  wire [31:0] address, wdata;
  (* no_rw_check *) reg [31:0] memory[0:255];
  reg [31:0] word;
  reg from_port;
  integer k;
  always @(posedge clk) begin
    if (read) {from_port, word} <= {address[30], memory[address[9:2]]};
    if (address[30] && write[0]) result <= wdata[7:0];
    for (k = 0; k < 4; k = k + 1)
      if (!address[30] && write[k]) memory[address[9:2]][8 * k +: 8] <= wdata[8 * k +: 8];
  end
  processor cpu(clk, rst, read, write, address, wdata, {word[31:8], from_port ? sample : word[7:0]});
endmodule

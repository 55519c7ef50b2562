// What a core owes its neighbours, under any stalls and resets. The prover picks any one sample to
// follow. Its result must come after exactly those of the samples before it, with its tag.
module streams #(
    parameter SPAN = 1, WIDTH = 8
) (
    input clk, rst, in_valid, out_ready, follow,
    input [WIDTH - 1:0] sample
);
    wire in_ready, out_valid;
    wire [7:0] result;
    lnn_core core (
        .clk(clk), .rst(rst),
        .s_axis_tdata(sample), .s_axis_tvalid(in_valid), .s_axis_tready(in_ready),
        .m_axis_tdata(result), .m_axis_tvalid(out_valid), .m_axis_tready(out_ready)
    );
    wire taken = in_valid && in_ready, given = out_valid && out_ready;

    reg started = 0, in_waits = 0, out_waits = 0, following = 0;
    reg [WIDTH - 1:0] last_sample;
    reg [7:0] last_result;
    reg [1:0] tag;
    reg [3:0] in_flight = 0, ahead = 0;
    reg [$clog2(2 * SPAN + 4):0] idle = 0;

    always @(posedge clk) begin
        started <= 1;
        last_sample <= sample;
        last_result <= result;
        in_waits <= in_valid && !in_ready;
        out_waits <= out_valid && !out_ready;
        in_flight <= in_flight + taken - given;
        idle <= (in_valid || in_flight) && !taken && !out_valid ? idle + 1 : 0;
        if (!following && taken && follow) begin
            following <= 1;
            tag <= sample[1:0];
            ahead <= in_flight - given;
        end else if (following && given) begin
            following <= ahead != 0;
            ahead <= ahead - 1;
        end
        if (rst) {in_waits, out_waits, following, in_flight, idle} <= 0;
    end

    always @* begin
        if (!started) assume (rst);
        if (rst) assume (!in_valid);
        else begin
            if (in_waits) assume (in_valid && sample == last_sample);

            if (out_waits) assert (out_valid && result == last_result);
            // Nothing is repeated or made up,
            if (out_valid) assert (in_flight != 0);
            // nothing is lost, or held for ever,
            assert (idle <= 2 * SPAN + 2 && in_flight < 15);
            // and nothing changes its place.
            if (following && ahead == 0 && out_valid) assert (result[1:0] == tag);
        end
    end
endmodule

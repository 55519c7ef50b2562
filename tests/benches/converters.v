// The fast converters and the iCE40's PLL, written out by hand from their timing diagrams, so that
// a mistake in a part's file shows. Nothing here is read from those files.
//
// Each part prints SAMPLE with the time and its unsigned counts, and VIOLATION for any timing that
// it does not allow. Its outputs are X from the end of their hold time until they are valid, so a
// design that breaks its own set-up or hold time takes in an X.
`timescale 1ns / 1ps
`define NEEDS(condition, what) if (!(condition)) $display("VIOLATION %0s at %0.1f", what, $realtime);
`define SINCE(moment) ($realtime - moment + 0.01)

// It starts at the wrong frequency, and locks after 20 us.
module test_pll #(
    parameter FEEDBACK_PATH = "", parameter DIVR = 0, DIVF = 0, DIVQ = 0, FILTER_RANGE = 0
) (input PACKAGEPIN, RESETB, BYPASS, output reg PLLOUTGLOBAL = 0, output reg LOCK = 0);
    real oscillator = 12.0 * (DIVF + 1) / (DIVR + 1), due = 0;
    initial begin
        `NEEDS(oscillator >= 533 && oscillator <= 1066 && DIVR == 0, "of the PLL's range")
        forever begin
            due = due + 500 * (1 << DIVQ) / oscillator * (LOCK ? 1 : 1.7);
            #(due - $realtime) PLLOUTGLOBAL = !PLLOUTGLOBAL;
        end
    end
    initial #20000 @(posedge PLLOUTGLOBAL) LOCK = RESETB && !BYPASS;
endmodule

module pipelined #(parameter BITS = 0, LATENCY = 0, parameter real PERIOD = 0, PULSE = 0, HOLD = 0, VALID = 0) (
    input clock, output reg [BITS-1:0] data = 0, output reg over = 0
);
    reg [BITS-1:0] pipeline [0:LATENCY];
    real rose = -1e6, fell = -1e6;
    integer k, seed = 1;
    initial for (k = 0; k <= LATENCY; k = k + 1) pipeline[k] = 0;
    always @(negedge clock) if (rose > 0) begin
        `NEEDS(`SINCE(rose) >= PULSE, "of the clock's high time")
        fell = $realtime;
    end
    always @(posedge clock) begin
        `NEEDS(`SINCE(rose) >= PERIOD, "of the rate")
        `NEEDS(`SINCE(fell) >= PULSE, "of the clock's low time")
        rose = $realtime;
        for (k = LATENCY; k > 0; k = k - 1) pipeline[k] = pipeline[k-1];
        pipeline[0] = $random(seed);
        $display("SAMPLE %0.3f %0d", $realtime, pipeline[0]);
        {over, data} <= #(HOLD) 'bx;
        {over, data} <= #(VALID) {1'b0, pipeline[LATENCY]};
    end
endmodule

module ad9226(input clock, output [11:0] data, output over);
    pipelined #(12, 7, 15.38, 5.6, 3.5, 7) part(clock, data, over);
endmodule

module ad9280(input clock, output [7:0] data, output over);
    pipelined #(8, 3, 31.25, 14.7, 0.001, 25) part(clock, data, over);
endmodule

// Two on one clock. CS brings out the first of four zeros, and each falling edge the next bit.
module ad7476a(input cs, sclk, output reg [1:0] sdata = 2'bz);
    reg [15:0] first, second;
    real selected = -1e6, released = -1e6, fell = -1e6, rose = -1e6, tracking = -1e6;
    integer falls = 16, seed = 2;
    always @(negedge cs) begin
        `NEEDS(`SINCE(selected) >= 1000, "of the rate")
        `NEEDS(`SINCE(released) >= 10, "of t1")
        `NEEDS(`SINCE(fell) >= 36 + 50, "of t8 and tQUIET")
        `NEEDS(`SINCE(tracking) >= 250, "of the acquisition time")
        selected = $realtime;
        falls = 0;
        first = $random(seed) & 12'hFFF;
        second = $random(seed) & 12'hFFF;
        $display("SAMPLE %0.3f %0d %0d", $realtime, first, second);
        sdata <= 'bx;
        sdata <= #22 0;
    end
    always @(posedge cs) begin
        `NEEDS(falls == 16, "of the sixteen clocks of a conversion")
        released = $realtime;
    end
    always @(posedge sclk) if (selected > 0) begin
        `NEEDS(`SINCE(fell) >= 20, "of t5")
        rose = $realtime;
        if (falls == 13) tracking = $realtime;
    end
    always @(negedge sclk) if (cs === 0) begin
        `NEEDS(`SINCE(selected) >= 10, "of t2")
        `NEEDS(`SINCE(fell) >= 50 && `SINCE(rose) >= 20, "of the clock's rate")
        fell = $realtime;
        falls = falls + 1;
        sdata <= #9.5 'bx;
        if (falls < 16) sdata <= #40 {second[15-falls], first[15-falls]};
        else sdata <= #36 2'bz;
    end
endmodule

// In serial mode, with no oversampling. Conversions take their least and their most time in turn.
module ad7606(input convst, reset, cs, sclk, output reg busy = 0, output reg [1:0] dout = 2'bz);
    reg [127:0] taken, ready = 'bx;
    reg was_reset = 0, slow = 0;
    real started = -1e6, lowered = -1e6, raised = -1e6, freed = -1e6, rose = -1e6, fell = -1e6;
    integer k, place = 0, seed = 3;
    always @(posedge reset) raised = $realtime;
    always @(negedge reset) if (raised > -1) begin
        `NEEDS(`SINCE(raised) >= 50, "of tRESET")
        was_reset = 1;
        freed = $realtime;
    end
    always @(negedge convst) lowered = $realtime;
    always @(posedge convst) if (lowered > 0) begin
        `NEEDS(was_reset && !reset && `SINCE(freed) >= 25, "of the reset before a conversion")
        `NEEDS(`SINCE(lowered) >= 25, "of t2")
        `NEEDS(`SINCE(started) >= 5000, "of the rate")
        started = $realtime;
        $write("SAMPLE %0.3f", $realtime);
        for (k = 0; k < 8; k = k + 1) begin
            taken[127-16*k-:16] = $random(seed);
            $write(" %0d", taken[127-16*k-:16] ^ 16'h8000);
        end
        $display;
        slow = !slow;
        busy <= #45 1;
        busy <= #(slow ? 4150 : 3450) 0;
    end
    always @(negedge busy) if (started > 0) begin
        `NEEDS(cs, "of t6: a read spans the end of a conversion")
        ready = taken;
    end
    always @(negedge cs) begin
        place = 0;
        dout <= 'bx;
        dout <= #30 {ready[63], ready[127]};
    end
    always @(negedge sclk) if (cs === 0) begin
        `NEEDS(`SINCE(fell) >= 1000 / 14.5 && `SINCE(rose) >= 400 / 14.5, "of the clock's rate")
        fell = $realtime;
    end
    always @(posedge sclk) if (fell > 0) begin
        `NEEDS(`SINCE(fell) >= 400 / 14.5, "of the clock's low time")
        rose = $realtime;
        place = place + 1;
        dout <= #7 'bx;
        if (place < 64) dout <= #30 {ready[63-place], ready[127-place]};
    end
endmodule

// Its crystal is 0.4% fast, so it keeps no step with the FPGA. Two samples can wait to be read.
module ads131m08(input cs, sclk, din, output reg dout = 1'bz, output drdy);
    reg [15:0] registers [0:63];
    reg [191:0] queue [0:1], newest;
    reg [239:0] frame;
    reg [47:0] heard;
    reg [15:0] crc, command = 0;
    real selected = -1e6, released = -1e6, rose = -1e6, fell = -1e6, changed = -1e6;
    integer j, k, bits = 0, waiting = 0, seed = 4;
    assign drdy = waiting == 0;
    initial begin
        for (j = 0; j < 64; j = j + 1) registers[j] = 0;
        {registers[0], registers[2], registers[3]} = {16'h2805, 16'h0510, 16'hFF0E};
        forever begin
            #(2e9 * (128 << registers[3][4:2]) / 8.192e6 / 1.004);
            $write("SAMPLE %0.3f", $realtime);
            for (j = 0; j < 8; j = j + 1) begin
                newest[191-24*j-:24] = $random(seed) * registers[3][8+j];
                $write(" %0d", newest[191-24*j-:24] ^ 24'h800000);
            end
            $display;
            if (waiting == 2) {queue[0], queue[1]} = {queue[1], newest};
            else begin queue[waiting] = newest; waiting = waiting + 1; end
        end
    end
    always @(negedge cs) begin
        `NEEDS(`SINCE(released) >= 15, "of tw(CSH)")
        selected = $realtime;
        bits = 0;
        frame[239:216] = {5'b0, registers[2][10:8], {8{waiting != 0}}, 8'b0};
        if (command[15:13] == 3'b101) frame[239:224] = registers[command[12:7]];
        if (command[15:13] == 3'b011) frame[239:224] = {3'b010, command[12:0]};
        frame[215:24] = waiting ? queue[0] : 0;
        crc = 16'hFFFF;
        for (k = 239; k >= 24; k = k - 1) crc = {crc[14:0], 1'b0} ^ (crc[15] ^ frame[k] ? 16'h1021 : 0);
        frame[23:0] = {crc, 8'b0};
    end
    always @(posedge cs) if (selected > 0) begin
        `NEEDS(`SINCE(fell) >= 10, "of td(SCCS)")
        `NEEDS(bits % 24 == 0 && bits > 0, "of whole words")
        released = $realtime;
        dout <= 1'bz;
    end
    always @(posedge sclk) if (cs === 0) begin
        `NEEDS(`SINCE(selected) >= 16, "of td(CSSC)")
        `NEEDS(`SINCE(rose) >= 40 && `SINCE(fell) >= 20, "of the clock's rate")
        rose = $realtime;
        dout <= 1'bx;
        dout <= #20 frame[239-bits];
    end
    always @(din) begin
        `NEEDS(cs !== 0 || `SINCE(fell) >= 10, "of th(DI)")
        changed = $realtime;
    end
    always @(negedge sclk) if (cs === 0) begin
        `NEEDS(`SINCE(rose) >= 20, "of tw(SCH)")
        `NEEDS(`SINCE(changed) >= 5, "of tsu(DI)")
        fell = $realtime;
        heard = {heard, din};
        bits = bits + 1;
        if (bits == 16) command = heard[15:0];
        if (bits == 16) `NEEDS(command == 0 || command[13] && !command[6:0], "of the commands")
        if (bits == 48 && command[15:13] == 3'b011) registers[command[12:7]] = heard[23:8];
        if (bits == 216 && waiting) begin queue[0] = queue[1]; waiting = waiting - 1; end
    end
endmodule

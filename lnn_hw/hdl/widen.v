// A Yosys technology map. Amaranth trims an operator's operands and leaves their extension to
// Verilog's rules; this spells it out, so that linters find every width explicit.
(* techmap_celltype = "$add $sub $and $or $xor $mul $eq $ne $lt" *)
module widen(A, B, Y);
  parameter _TECHMAP_CELLTYPE_ = "";
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  localparam WIDER = A_WIDTH > B_WIDTH ? A_WIDTH : B_WIDTH;
  localparam WIDTH = WIDER > Y_WIDTH ? WIDER : Y_WIDTH;
  (* force_downto *) input [A_WIDTH-1:0] A;
  (* force_downto *) input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;
  wire _TECHMAP_FAIL_ = A_WIDTH == WIDTH && B_WIDTH == WIDTH;
  wire [WIDTH-1:0] a = {{WIDTH{A_SIGNED ? A[A_WIDTH-1] : 1'b0}}, A};
  wire [WIDTH-1:0] b = {{WIDTH{B_SIGNED ? B[B_WIDTH-1] : 1'b0}}, B};
`define AS(kind) kind #(.A_SIGNED(A_SIGNED), .B_SIGNED(B_SIGNED), .A_WIDTH(WIDTH), \
    .B_WIDTH(WIDTH), .Y_WIDTH(Y_WIDTH)) _TECHMAP_REPLACE_ (.A(a), .B(b), .Y(Y));
  generate
    case (_TECHMAP_CELLTYPE_)
      "$add": `AS(\$add )
      "$sub": `AS(\$sub )
      "$and": `AS(\$and )
      "$or": `AS(\$or )
      "$xor": `AS(\$xor )
      "$mul": `AS(\$mul )
      "$eq": `AS(\$eq )
      "$ne": `AS(\$ne )
      "$lt": `AS(\$lt )
    endcase
  endgenerate
endmodule

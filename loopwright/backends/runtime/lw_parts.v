// Parts that the generated modules share.

// A synchronous memory with one read port and one write port. Its elements are dealt out to 2 ** BANK_BITS
// banks, so a port reaches that many neighbours at once from any address. What is read from an element in the
// cycle that writes it is undefined.
module lw_memory #(
    parameter BITS = 8,
    parameter BANK_BITS = 0,
    parameter ROW_BITS = 8,
    parameter READ_LANES = 1,
    parameter WRITE_LANES = 1
) (
    input wire clock,
    input wire [ROW_BITS + BANK_BITS - 1:0] read_address,
    output wire [READ_LANES * BITS - 1:0] read_data,
    input wire [WRITE_LANES - 1:0] write,
    input wire [ROW_BITS + BANK_BITS - 1:0] write_address,
    input wire [WRITE_LANES * BITS - 1:0] write_data
);
    localparam BANKS = 1 << BANK_BITS;
    wire [BANKS - 1:0] strobes = write;
    wire [BANKS * BITS - 1:0] lanes = write_data;
    wire [BANKS * BITS - 1:0] banks;
    reg [BANK_BITS:0] first_bank;
    always @(posedge clock) first_bank <= read_address & (BANKS - 1);

    genvar at;
    generate
        for (at = 0; at < BANKS; at = at + 1) begin : bank
            (* no_rw_check *) reg [BITS - 1:0] cells[0:(1 << ROW_BITS) - 1];
            reg [BITS - 1:0] fetched;
            // The banks before the first lane's hold the lanes that run on into the next row.
            wire [ROW_BITS - 1:0] read_row = (read_address >> BANK_BITS) + (at < (read_address & (BANKS - 1)));
            wire [ROW_BITS - 1:0] write_row = (write_address >> BANK_BITS)
                + (WRITE_LANES > 1 && at < (write_address & (BANKS - 1)));
            wire [BANK_BITS:0] lane = (at - write_address) & (BANKS - 1);
            always @(posedge clock) begin
                if (strobes[lane]) cells[write_row] <= WRITE_LANES > 1 ? lanes[lane * BITS +: BITS] : write_data;
                fetched <= cells[read_row];
            end
            assign banks[at * BITS +: BITS] = fetched;
        end
        // Rotates the banks into lanes, by a power of two at each step.
        for (at = 0; at <= BANK_BITS; at = at + 1) begin : step
            wire [BANKS * BITS - 1:0] turned;
            if (at == 0) assign turned = banks;
            else assign turned = {2{step[at - 1].turned}} >> (first_bank[at - 1] ? BITS << (at - 1) : 0);
        end
    endgenerate
    assign read_data = step[BANK_BITS].turned;
endmodule

// Unsigned long division, a bit of the quotient in each stage. It takes new operands every cycle, and gives
// {remainder, quotient} TOP cycles later.
module lw_divider #(
    parameter TOP = 32,
    parameter BOTTOM = 32
) (
    input wire clock,
    input wire [TOP - 1:0] dividend,
    input wire [BOTTOM - 1:0] divisor,
    output wire [BOTTOM + TOP - 1:0] result
);
    genvar at;
    generate
        for (at = 0; at <= TOP; at = at + 1) begin : stage
            // The remainder so far, the bits of the dividend still to come, and those of the quotient.
            wire [BOTTOM + TOP - 1:0] work;
            wire [BOTTOM - 1:0] by;
            if (at == 0) begin : first
                assign work = dividend;
                assign by = divisor;
            end else begin : later
                localparam USED = at < BOTTOM ? at : BOTTOM;  // bits that the remainder can have by now
                wire [BOTTOM:0] brought = stage[at - 1].work >> (TOP - 1);
                wire [BOTTOM + 1:0] less = brought - stage[at - 1].by;
                reg [USED - 1:0] remainder;
                reg [TOP - 1:0] bits;
                reg [BOTTOM - 1:0] kept;
                always @(posedge clock) begin
                    remainder <= less[BOTTOM + 1] ? brought : less;
                    bits <= {stage[at - 1].work[TOP - 1:0], !less[BOTTOM + 1]};
                    kept <= stage[at - 1].by;
                end
                assign work = {remainder, bits};
                assign by = kept;
            end
        end
    endgenerate
    assign result = stage[TOP].work;
endmodule

// The product of any number and a short one. The iCE40 has no multipliers, and a row that either adds or
// passes its input on takes one logic cell for each bit, which is less than half of what `*` comes to.
module lw_multiplier #(
    parameter LONG = 8,
    parameter LONG_SIGNED = 0,
    parameter SHORT = 4,
    parameter SHORT_SIGNED = 0,
    parameter BITS = LONG + SHORT  // of the product, or fewer
) (
    input wire [LONG - 1:0] a,
    input wire [SHORT - 1:0] b,
    output wire [BITS - 1:0] product
);
    wire [LONG:0] addend = {LONG_SIGNED && a[LONG - 1], a};
    wire [SHORT - 1:0] low;
    genvar at;
    generate
        for (at = 0; at < SHORT; at = at + 1) begin : row
            wire [LONG:0] carried, sum;
            if (at == 0) assign carried = 0;
            else assign carried = {LONG_SIGNED && row[at - 1].sum[LONG], row[at - 1].sum[LONG:1]};
            if (SHORT_SIGNED && at == SHORT - 1) assign sum = b[at] ? carried - addend : carried;
            else assign sum = b[at] ? carried + addend : carried;
            assign low[at] = sum[0];
        end
    endgenerate
    assign product = {row[SHORT - 1].sum[LONG:1], low};
endmodule

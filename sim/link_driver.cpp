// A top level compiled by CXXRTL, with its UART on standard input and output.
//
//     driver DIVISOR
//
// Time passes only while bytes are sent, one hard upon the other, as a host's driver sends them.
#include <cstdlib>
#include <string>
#include <unistd.h>

#include "design.h"

static cxxrtl_design::p_top top;
static long divisor, heard = -1;  // cycles since the start bit of the byte that is coming back
static std::string answer;

static void run(bool level, long cycles) {
    static unsigned byte;
    top.p_rx.set(level);
    while (cycles--) {
        top.p_clk.set(false);
        top.step();
        top.p_clk.set(true);
        top.step();
        if (heard < 0 && top.p_tx.get<bool>()) continue;
        if (++heard % divisor != divisor / 2) continue;
        if (heard / divisor < 9) {
            byte = byte >> 1 | top.p_tx.get<unsigned>() << 7;
        } else {
            answer += char(byte);
            heard = -1;
        }
    }
}

int main(int, char **argv) {
    divisor = atol(argv[1]);
    top.p_rst.set(true);
    run(true, 4);
    top.p_rst.set(false);
    run(true, 4);
    unsigned char sent[4096];
    for (ssize_t count; (count = read(0, sent, sizeof sent)) > 0;) {
        for (ssize_t k = 0; k < count; k++)
            for (int bit = 0; bit < 10; bit++) run((0x200 | sent[k] << 1) >> bit & 1, divisor);
        run(true, divisor);
        if (write(1, answer.data(), answer.size()) < 0) return 1;
        answer.clear();
    }
}

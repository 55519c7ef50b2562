// Our core compiled by CXXRTL, given samples as fast as it takes them.
//
//     driver SAMPLES SAMPLE_BYTES RESULT_BYTES RESULTS
//
// Each sample ends in a byte for `last`. A line for each result tells its cycle and its bytes.
#include <cstdio>
#include <cstdlib>

#include "design.h"

static cxxrtl_design::p_top top;
constexpr long PATIENCE = 200000000;

int main(int, char **argv) {
    FILE *samples = fopen(argv[1], "rb");
    long sample_bytes = atol(argv[2]), result_bytes = atol(argv[3]), results = atol(argv[4]);
    bool taken = true;
    for (long cycle = -8; results; cycle++) {
        if (cycle > PATIENCE) return 1;
        top.p_rst.set(cycle < 0);
        if (cycle >= 0 && taken) {
            top.p_valid.set(fread(top.p_sample.data, sample_bytes, 1, samples) == 1);
            top.p_last.set(fgetc(samples) == 1);
        }
        top.p_clk.set(false);
        top.step();
        taken = cycle < 0 || top.p_ready.get<bool>();
        if (cycle >= 0 && top.p_due.get<bool>()) {
            printf("%ld ", cycle);
            for (long k = 0; k < result_bytes; k++) printf("%02x", ((uint8_t *)top.p_result.data)[k]);
            putchar('\n');
            results--;
        }
        top.p_clk.set(true);
        top.step();
    }
}

// Streams samples through a core compiled by CXXRTL, at full pace, and checks its timing.
//
//     driver LATENCY INTERVAL EVERY SAMPLE_BYTES RESULT_BYTES SAMPLES RESULTS LENGTH...
//
// SAMPLES and RESULTS are files of words. A reset comes before each LENGTH samples. A fault is told
// on standard output, and ends the run.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "design.h"

static cxxrtl_design::p_top core;

template <size_t N> static const cxxrtl::value<N> &now(const cxxrtl::value<N> &port) { return port; }
template <size_t N> static const cxxrtl::value<N> &now(const cxxrtl::wire<N> &port) { return port.curr; }

constexpr size_t IN = decltype(core.p_s__axis__tdata)::bits / 8;
constexpr size_t OUT = decltype(core.p_m__axis__tdata)::bits / 8;

// The core's outputs as a clock edge found them.
struct Found {
    bool ready, valid;
};

// Logic with no feedback settles in the evaluation that also clocks the registers, which change
// only in `commit`. That takes one evaluation a cycle, where `step` would take four.
static inline Found edge(bool settles, char *result) {
    if (!settles) {
        core.p_clk.set(false);
        core.step();
        core.p_clk.set(true);
    }
    core.prev_p_clk.set(false);
    core.eval();
    Found found{bool(now(core.p_s__axis__tready)), bool(now(core.p_m__axis__tvalid))};
    memcpy(result, now(core.p_m__axis__tdata).data, OUT);
    core.commit();
    return found;
}

int main(int argc, char **argv) {
    const long latency = atol(argv[1]), interval = atol(argv[2]), every = atol(argv[3]);
    if (atol(argv[4]) != IN || atol(argv[5]) != OUT)
        return puts("the widths of the ports are not those of ports.json"), 0;
    FILE *in = fopen(argv[6], "rb"), *out = fopen(argv[7], "wb");
    if (!in || !out) return perror("driver"), 1;

    const bool settles = core.eval();
    core.commit();
    core.p_clk.set(true);
    core.p_m__axis__tready.set(true);
    const char *fault = nullptr;
    for (int stream = 8; stream < argc && !fault; stream++) {
        const long length = atol(argv[stream]), due = length / every;
        std::vector<char> samples((length + 1) * IN), results((due + 1) * OUT);
        if (fread(samples.data(), IN, length, in) != size_t(length)) return perror("driver"), 1;
        core.p_rst.set(true);
        core.p_s__axis__tvalid.set(false);
        edge(settles, &results[0]);
        core.p_rst.set(false);

        long sent = 0, received = 0, first = 0;
        for (long cycle = 0; (sent < length || received < due) && !fault; cycle++) {
            memcpy(core.p_s__axis__tdata.data, &samples[sent * IN], IN);
            core.p_s__axis__tvalid.set(sent < length);
            const Found found = edge(settles, &results[received * OUT]);
            if (sent < length && found.ready) {
                if (!sent) first = cycle;
                if (cycle != first + sent++ * interval) fault = "the interval is not as stated";
            }
            const long owed = first + ((received + 1) * every - 1) * interval + latency;
            if (found.valid && received < due && sent && cycle == owed)
                received++;
            else if (found.valid || cycle > owed + (sent ? 0 : interval + 8))
                fault = "a result did not come at the stated cycle";
        }
        fwrite(results.data(), OUT, received, out);
    }
    if (fault) puts(fault);
    return fclose(out) != 0;
}

// A model's C, run on a script. The compiler's command line gives the names in capitals.
//
//     driver SCRIPT RESULTS
//
// Each command is a byte. A sample follows SAMPLE and LAST_SAMPLE, and an address and a code follow
// those for tunables. Each result is written after the number of its sample. Numbers have 8 bytes.
#include "lnn_core_model.h"

#include <stdio.h>
#include <string.h>

enum { SAMPLE, LAST_SAMPLE, POWER_UP, NEW_STREAM, WRITE, EXPECT, EXPECT_REFUSAL };

static STATE state;
static uint8_t sample[SAMPLE_BYTES], result[RESULT_BYTES];

#ifdef SET_TUNABLE
static int tunes_rightly(int command, FILE *script) {
    uint64_t address, code, found;
    if (!fread(&address, 8, 1, script) || !fread(&code, 8, 1, script)) return 0;
    if (command == EXPECT_REFUSAL) return SET_TUNABLE(&state, (unsigned)address, code) == -1;
    if (command == WRITE && SET_TUNABLE(&state, (unsigned)address, code)) return 0;
    return !GET_TUNABLE(&state, (unsigned)address, &found) && found == code;
}
#endif

int main(int count, char **arguments) {
    if (count != 3) return 2;
    FILE *script = fopen(arguments[1], "rb"), *results = fopen(arguments[2], "wb");
    if (!script || !results) return 2;
    uint64_t number = 0;
    for (int command; (command = getc(script)) != EOF;) {
        if (command == POWER_UP) {
            memset(&state, 0xa5, sizeof state);
            RESET(&state);
        } else if (command == NEW_STREAM) {
            RESTART(&state);
        } else if (command <= LAST_SAMPLE) {
            if (!fread(sample, sizeof sample, 1, script)) return 2;
            memset(result, 0xa5, sizeof result);
            if (STEP(&state, sample, command == LAST_SAMPLE, result) == 1) {
                fwrite(&number, 8, 1, results);
                fwrite(result, sizeof result, 1, results);
            }
            number++;
#ifdef SET_TUNABLE
        } else if (!tunes_rightly(command, script)) {
            puts("a tunable does not hold the code that it should");
            return 1;
#endif
        }
    }
    return fclose(results) ? 2 : 0;
}

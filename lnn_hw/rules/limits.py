"""The sizes beyond which a rule file or a model is refused. docs/reference/rules.md lists them."""

MAX_FILE_BYTES = 1 << 20
MAX_FIELDS = 1024
MAX_FIELD_BITS = 32
MAX_LABELS = 256
MAX_RULES = 4096
MAX_TOKENS = 120_000
MAX_NESTING = 64
MAX_NAME = 200
MAX_TRUTH_BITS = 12
MAX_MEMBER_BITS = 24
MAX_SAMPLES = 1024
MAX_WINDOW = 1 << 16
MAX_DURATION = (1 << 32) - 1
LONGEST_RECORDING = 1 << 20
MAX_ORDER = 8
MAX_QUEUE = 15
MAX_MEDIAN = 15
MAX_TAPS = 256
MAX_MODEL_BYTES = 32 << 20
# Of the numerator or the denominator of a constant. Exact arithmetic is slow far beyond this.
MAX_CONSTANT_BITS = 400
# Of a range that states no step. A narrower one could get a step that is too small to be written.
NARROWEST_RANGE = 1e-29

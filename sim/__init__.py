"""cocotb benches that serve any model."""

"""Rule files: text to knowledge and back."""

"""Works out, for a draft, how recordings are arranged. Only `init` guesses, and only here."""

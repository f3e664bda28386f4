"""Models on disk: saving, opening, exporting, and what earlier releases stored."""

"""How labels change a fit; see docs/labels-and-updates.md."""

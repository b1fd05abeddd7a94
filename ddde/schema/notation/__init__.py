"""How numbers and dates are written in text: parsers, formats, units and time zones."""

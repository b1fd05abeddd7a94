"""The paper's figures and tables, and peers side by side."""

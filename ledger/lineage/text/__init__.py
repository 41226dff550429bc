"""Following the text. Links say what a record could have used; its text shows what it did use.

All of it is computed from bodies when asked. It stores nothing and uses no model, so a proof gives the same answer.
"""

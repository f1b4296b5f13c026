"""Tables, plots and pages. They show verdicts, and never decide them."""

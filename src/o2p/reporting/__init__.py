"""Tables, claims, figures and the HTML report."""

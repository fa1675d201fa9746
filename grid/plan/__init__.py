"""From a space and a data folder to trials. Only running needs this."""

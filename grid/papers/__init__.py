"""The tables, figures and published numbers of Wu et al. (2021) and Qian et al. (2018)."""

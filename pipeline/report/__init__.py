"""An ablation's results for people: tables, plots, and one page that holds them all."""

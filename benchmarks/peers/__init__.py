"""Code that runs in the peers' own environments. It never imports Margrave."""

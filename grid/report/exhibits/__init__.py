"""The tables and figures of P1 and P2, each in its paper's shape. `exhibits.yaml` lists them."""

"""The MLP's layers. Each holds one set of weights per seed, so that all seeds train at once."""

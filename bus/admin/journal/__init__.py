"""Private. What reactors decided and did: `why` and `log`. Begin with `history`."""

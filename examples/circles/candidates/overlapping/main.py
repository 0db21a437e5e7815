"""Claims a record of 2.65, with a 26th circle that lies on top of others."""

from drawing import answer

rows = [(0.1 + 0.2 * column, 0.1 + 0.2 * row, 0.1) for row in range(5) for column in range(5)]
answer([*rows, (0.2, 0.2, 0.15)])

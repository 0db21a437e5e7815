"""Five rows of five, and a small circle in one of the gaps."""

from drawing import answer

rows = [(0.1 + 0.2 * column, 0.1 + 0.2 * row, 0.1) for row in range(5) for column in range(5)]
answer([*rows, (0.2, 0.2, 0.0414)])

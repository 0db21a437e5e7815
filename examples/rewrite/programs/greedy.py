def pack(items, room):
    """Take first what is worth most for its weight."""
    taken = []
    for number in sorted(range(len(items)), key=lambda number: items[number][0] / items[number][1]):
        if items[number][0] <= room:
            taken.append(number)
            room -= items[number][0]
    return taken

def pack(items, room):
    """Take each item that still fits."""
    taken = []
    for number, (weight, _) in enumerate(items):
        if weight <= room:
            taken.append(number)
            room -= weight
    return taken

"""The built-in text."""

import random


def tales() -> str:
    """To end a line, a model must recall who began it."""
    animals = ("fox", "pig", "hen", "cat", "dog", "bee", "frog", "mole")
    verbs = ("met", "fed", "hid", "woke", "saw", "led")
    pick = random.Random(0).choice
    lines = []
    for _ in range(4000):
        hero = pick(animals)
        lines.append(f"A {hero} {pick(verbs)} a {pick(animals)}. Good {hero}!\n")
    return "".join(lines)

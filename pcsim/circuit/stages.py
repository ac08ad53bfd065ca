"""The integration methods, in the low-storage form that both engines follow.

Each stage takes the rates once: memory <- keep * memory + step * rates, then state += push * memory.
"""

# (keep, push) by stage. "rk4" is Carpenter and Kennedy's five-stage method of fourth order, which is
# stable while a step is below 3.3 / |pole|.
STAGES = {
    "euler": ((0.0, 1.0),),
    "rk4": (
        (0.0, 1432997174477 / 9575080441755),
        (-567301805773 / 1357537059087, 5161836677717 / 13612068292357),
        (-2404267990393 / 2016746695238, 1720146321549 / 2090206949498),
        (-3550918686646 / 2091501179385, 3134564353537 / 4481467310338),
        (-1275806237668 / 842570457699, 2277821191437 / 14882151754819),
    ),
}


def turn_of(role: str) -> int:
    """By the method "turns", error units take an Euler step, and then the rest do. So does each state of a unit."""
    return int(role != "error")

"""How much a nonlinear circuit should forget, judged by the size of its own errors."""


class Forgetting:
    def __call__(self, square: float, channels: int) -> float:
        return 0.0

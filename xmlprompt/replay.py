from .values import replay as replay

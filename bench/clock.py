"""Formatting of durations and of offsets into a recording."""


def format_clock_time(seconds: float, *, omit_zero_hours: bool = False) -> str:
    """Format as `h:mm:ss`, or with `omit_zero_hours` as `m:ss` below one hour. Rounds down."""
    hours, remainder = divmod(int(seconds), 3600)
    minutes = f"{hours}:{remainder // 60:02}" if hours or not omit_zero_hours else remainder // 60
    return f"{minutes}:{remainder % 60:02}"

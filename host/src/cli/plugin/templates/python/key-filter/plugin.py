from millrace_guest import key_filter


@key_filter
def is_urgent(key: str) -> bool:
    return key.startswith("A")

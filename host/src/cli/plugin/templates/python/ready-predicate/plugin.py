from millrace_guest import BuildState, ready_predicate


@ready_predicate
def is_full(build: BuildState) -> bool:
    return build.count("part") >= 3

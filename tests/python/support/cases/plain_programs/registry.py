PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function

import os


def main():
    print(os.environ["WORD"], __file__)

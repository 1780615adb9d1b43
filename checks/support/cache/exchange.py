"""The differential test, where halfway through each seed both servers restart, each from the other's snapshot."""

from differential import Server, argument_parser, first_difference
from round_trips import running

BATCHES = 20


def main() -> None:
    args = argument_parser(__doc__, seeds=30).parse_args()
    failures = 0
    for seed in range(args.seeds):
        with running(args.ours) as ours, running(args.theirs) as theirs:
            difference = first_difference(Server(ours.port), Server(theirs.port), seed, range(BATCHES), args.is_7_4)
            with running(args.ours, theirs.saved()) as ours_again, running(args.theirs, ours.saved()) as theirs_again:
                servers = Server(ours_again.port), Server(theirs_again.port)
                difference = difference or first_difference(*servers, seed, range(BATCHES, 2 * BATCHES), args.is_7_4)
        if difference:
            print(f"seed {seed}: {difference}")
            failures += 1
    print(f"{args.seeds - failures} of {args.seeds} seeds agree after an exchange of snapshots")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()

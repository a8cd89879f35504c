"""Each rank converts a part of a catalogue to galactic coordinates with astropy."""


def main():
    import astropy.units as u
    import numpy as np
    from astropy.coordinates import SkyCoord
    from astropy.table import Table
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rng = np.random.default_rng(comm.rank)
    stars = Table({"ra": rng.uniform(0, 360, 500) * u.deg, "dec": rng.uniform(-90, 90, 500) * u.deg})
    latitude = SkyCoord(stars["ra"], stars["dec"]).galactic.b

    near = comm.reduce(int(np.sum(abs(latitude) < 10 * u.deg)))
    if comm.rank == 0:
        print(f"{near} stars lie near the galactic plane")


if __name__ == "__main__":
    main()

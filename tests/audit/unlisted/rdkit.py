"""RDKit: its C++ generator, and writers with C++ streams that are left open, one of them stored in numpy."""

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem

from probe import rank, report


def write(name):
    writer = Chem.SmilesWriter(f"{name}{rank}.smi")
    writer.write(molecule)
    return writer


molecule = Chem.AddHs(Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O"))
own = write("own")
np.kept_writer = write("kept")
AllChem.EmbedMolecule(molecule)
report(positions=molecule.GetConformer().GetPositions()[0].tolist())

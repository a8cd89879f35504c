"""Biopython: draws from the standard generator, and a compressed file that is left open."""

import gzip
import random

import numpy as np
from Bio import Align, SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from probe import rank, report

gene = Seq("ATGGCCATTGTAATGGGCCGC")
np.kept_writer = gzip.GzipFile(f"genes{rank}.fasta.gz", "wb", mtime=0)
np.kept_writer.write(SeqRecord(gene, id="gene").format("fasta").encode())
plain = open(f"genes{rank}.fasta", "w")
SeqIO.write([SeqRecord(gene, id="gene")], plain, "fasta")
report(protein=str(gene.translate()), score=Align.PairwiseAligner().score(gene, gene.reverse_complement()))
report(draw="".join(random.choices(str(gene), k=40)))

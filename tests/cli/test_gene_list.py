import pytest

from cobra_gpu.cli.gene_list import read_gene_list

WANTED = ["MCM5", "PCNA", "HLA-A", "TYMS", "Y RNA", "MCM2"]
GENES = [*WANTED, "TP53", "T", "CD4"]


def lines(pattern, header=None, genes=WANTED):
    return (
        "\n".join([header] * bool(header) + [pattern.format(gene, i) for i, gene in enumerate(genes, 1)])
        + "\n"
    )


def read(folder, text, encoding="utf-8", name="genes.txt"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_gene_list(folder / name, GENES)


@pytest.mark.parametrize(
    "text",
    [
        lines("{0}"),
        lines(" {0} \r", "gene"),
        lines('"{1}","{0}"', '"","x"'),  # R's write.csv
        lines('"{1}" "{0}"', '"x"'),  # write.table
        lines('"{1}";"{0}";0,5', '"";"x";"score"'),  # write.csv2
        lines("{0}\tS\tregulated by TP53, or not", "symbol\tphase\tnote"),
        lines("{0}", "# from TP53\n> a comment\nCYCLE"),
        lines("{0},True", "gene,control"),
        *(separator.join(WANTED) for separator in ("\t", ",", "; ", "\r")),
        "CYCLE\thttps://example.org/cycle\t" + "\t".join(WANTED),
        "S\tna\tMCM5\tPCNA\tHLA-A\nG2M\tna\tTYMS\tY RNA\tMCM2\tMCM5",
        "s.genes,g2m.genes\nMCM5,PCNA\nHLA-A,TYMS\nY RNA,\nMCM2,",
        "c(" + ", ".join(f'"{gene}"' for gene in WANTED) + ")",
        repr(WANTED),
        lines("{0},T", "gene,type") + lines("{0},B"),
    ],
)
def test_each_layout_gives_the_same_genes(tmp_path, text):
    assert set(read(tmp_path, text)) & set(GENES) == set(WANTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, lines("{0}\tgène"), encoding) == WANTED


def test_absent_genes_are_passed_on_for_the_warning_but_not_headers_or_descriptions(tmp_path):
    genes = [*WANTED, "GONE"]
    assert read(tmp_path, lines("{1},{0},S", ",gene,phase", genes)) == genes
    assert read(tmp_path, "\t".join(["CYCLE", "na", *genes]), name="sets.gmt") == genes


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("True", "False"),
        ("TRUE", "FALSE"),
        ("1", "0"),
        ("yes", "no"),
        ("T", "F"),
        ("x", ""),
        ("WAHR", "FALSCH"),
    ],
)
def test_a_column_of_flags_is_refused(tmp_path, yes, no):
    with pytest.raises(ValueError, match="True/False column"):
        read(tmp_path, lines("{0}," + yes, "gene,control") + f"TP53,{no}\nCD4,{no}\n")


def test_another_species_is_refused_with_the_names_of_the_data(tmp_path):
    with pytest.raises(ValueError, match="starts with 'Mcm5'.*such as 'MCM5', 'PCNA'"):
        read(tmp_path, "Mcm5\nPcna\n")

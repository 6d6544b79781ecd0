from tests.curation.farming import farm as farm

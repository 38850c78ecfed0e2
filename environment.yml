# MPI, PETSc and SLEPc for `fastlle embed --mpi`. Then: pip install .
name: fastlle-mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - openmpi
  - mpi4py>=4.1
  - petsc=*=real*
  - petsc4py>=3.26
  - slepc4py

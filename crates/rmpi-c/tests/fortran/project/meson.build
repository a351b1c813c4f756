project('which', 'c', 'cpp', 'fortran')
executable('c', '../../programs/which.c', dependencies: dependency('mpi', language: 'c'))
executable('cxx', 'which.cpp', dependencies: dependency('mpi', language: 'cpp'))
executable('fortran', '../../programs/bindings_f08.f90', dependencies: dependency('mpi', language: 'fortran'))

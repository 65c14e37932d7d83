//! Generates `mpi.h` from the C library's table of constants.

#[path = "../../runtime/capi/src/table.rs"]
mod table;

const REDUCTION: &str = "const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op";
const MOVEMENT: &str = "const void *send, int send_count, MPI_Datatype send_type, void *receive, int receive_count, MPI_Datatype receive_type";

pub(crate) fn generate() -> String {
    let define = |kind, name, value: usize| format!("#define {name} ((MPI_{kind}){value:#x})\n");
    let comms = define("Comm", "MPI_COMM_WORLD", table::COMM_WORLD)
        + &define("Comm", "MPI_COMM_SELF", table::COMM_SELF);
    let datatypes = String::from_iter(
        table::DATATYPES.iter().map(|(name, value, _)| define("Datatype", name, *value)),
    );
    let ops =
        String::from_iter(table::OPS.iter().map(|(name, value, _)| define("Op", name, *value)));
    let in_place = table::IN_PLACE;
    format!(
        r#"/* The part of the MPI 5 standard ABI that scoll provides. This file is generated. */
#ifndef SCOLL_MPI_H
#define SCOLL_MPI_H

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct MPI_ABI_Comm *MPI_Comm;
typedef struct MPI_ABI_Datatype *MPI_Datatype;
typedef struct MPI_ABI_Op *MPI_Op;

#define MPI_SUCCESS 0
#define MPI_IN_PLACE ((void *){in_place})

{comms}
{datatypes}
{ops}
int MPI_Init(int *argc, char ***argv);
int MPI_Finalize(void);
int MPI_Abort(MPI_Comm comm, int code);
int MPI_Comm_rank(MPI_Comm comm, int *rank);
int MPI_Comm_size(MPI_Comm comm, int *size);
int MPI_Barrier(MPI_Comm comm);
int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm);
int MPI_Reduce({REDUCTION}, int root, MPI_Comm comm);
int MPI_Allreduce({REDUCTION}, MPI_Comm comm);
int MPI_Reduce_scatter_block({REDUCTION}, MPI_Comm comm);
int MPI_Scan({REDUCTION}, MPI_Comm comm);
int MPI_Reduce_local({REDUCTION});
int MPI_Gather({MOVEMENT}, int root, MPI_Comm comm);
int MPI_Scatter({MOVEMENT}, int root, MPI_Comm comm);
int MPI_Allgather({MOVEMENT}, MPI_Comm comm);
int MPI_Alltoall({MOVEMENT}, MPI_Comm comm);

#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}

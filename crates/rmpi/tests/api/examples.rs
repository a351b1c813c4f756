//! Each example checks its own answer: here over shared memory, over TCP, and over both.

macro_rules! example {
    ($name:ident, $path:literal) => {
        #[path = "../../examples"]
        mod $name {
            #[path = $path]
            mod program;

            #[rmpi_test::test(ranks = [1, 4], setting = "btl=vader,self")]
            fn over_shared_memory() -> rmpi::Result<()> {
                program::main()
            }

            #[rmpi_test::test(ranks = 3, setting = "btl=tcp,self")]
            fn over_tcp() -> rmpi::Result<()> {
                program::main()
            }

            #[rmpi_test::test(ranks = 6, hosts = 2)]
            fn over_two_hosts() -> rmpi::Result<()> {
                program::main()
            }
        }
    };
}

example!(conjugate_gradients, "conjugate_gradients.rs");
example!(hash_table, "hash_table.rs");
example!(heat, "heat.rs");
example!(sample_sort, "sample_sort.rs");
example!(task_farm, "task_farm.rs");

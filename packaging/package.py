"""The Spack package. packaging/make-recipes fills in the words between @ signs."""

from spack.package import (
    EnvironmentModifications,
    copy_tree,
    depends_on,
    join_path,
    run_before,
    version,
)
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class BtlIb(AutotoolsPackage):
    """InfiniBand, RoCE and iWARP transport for Open MPI."""

    url = "file://@TARBALL@"

    version("@VERSION@", sha256="@SHA256@")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("perl", type="build")
    depends_on("openmpi@4.1:")
    depends_on("rdma-core@32:")

    @property
    def ompi_source(self) -> str:
        return str(join_path(self.stage.path, "ompi-source"))

    @run_before("configure")
    def copy_ompi_source(self) -> None:
        """The internal headers come from Open MPI's source, with the patches that Spack applied."""
        openmpi = self.spec["openmpi"].package
        with openmpi.stage:
            openmpi.do_patch()
            copy_tree(openmpi.stage.source_path, self.ompi_source)

    def configure_args(self) -> "list[str]":
        return [
            f"--with-ompi={self.spec['openmpi'].prefix}",
            f"--with-ompi-source={self.ompi_source}",
            f"--with-verbs={self.spec['rdma-core'].prefix}",
            f"--with-componentdir={self.prefix.lib.openmpi}",
        ]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        path = f"{self.prefix.lib.openmpi}:SYSTEM_DEFAULT:USER_DEFAULT"
        env.set("OMPI_MCA_opal_mca_base_component_path", path)

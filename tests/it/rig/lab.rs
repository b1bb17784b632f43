//! Two hosts behind real sshd, on the loopback of a network namespace that is made for them.

use super::{Rig, Run, Running, Signal, repository};

pub struct Lab {
    /// Where the user sits. It has no GPU, and its `ssh` runs inside the namespace.
    pub desk: Rig,
    pub gpu1: Rig,
    pub gpu2: Rig,
    network: Running,
}

impl Lab {
    /// Each host has `gpus`. It needs root.
    pub fn new(gpus: usize) -> Self {
        let (desk, gpu1, gpu2) = (Rig::new(0), Rig::new(gpus), Rig::new(gpus));
        let mut up = desk.command("unshare");
        up.args(["--net", "--mount", "bash"]).arg(repository("tests/clusters/ssh-up.sh"));
        let network = up.args([gpu1.path(""), gpu2.path("")]).start().ready();
        let lab = Self { desk, gpu1, gpu2, network };
        let ssh = format!("exec {} /usr/bin/ssh -F $RIG/ssh/config \"$@\"", lab.inside());
        lab.desk.script("ssh", &ssh);
        lab
    }

    /// The words that run a command inside the namespace.
    fn inside(&self) -> String {
        format!("nsenter --target {} --net --mount --wd=.", self.network.pid())
    }

    pub fn hosts(&self) -> [&Rig; 2] {
        [&self.gpu1, &self.gpu2]
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // A KILL would leave its servers running.
        self.network.signal(Signal::SIGTERM);
        self.network.exit();
    }
}

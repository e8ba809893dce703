//! Determines whether the database may have lost commits, using only data that an unprivileged role can read.

/// The database compared with its last verified identity.
#[derive(Clone, Copy, Debug, Default)]
pub struct DatabaseObservation {
    /// It was loaded from a dump or created from a template.
    pub is_copy: bool,
    /// Another server process serves it.
    pub has_restarted: bool,
    /// A standby was promoted, or a backup was recovered.
    pub has_new_timeline: bool,
    pub had_synchronous_standby: bool,
    /// Some replica was running at the time of the last heartbeat that the database has.
    pub had_running_replicas: bool,
    /// Whether it has the last heartbeat that it acknowledged to this process. `None` before the first.
    pub has_last_heartbeat: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseIntegrity {
    Intact,
    /// Only a replica that was running before the restart can confirm integrity. If none does, commits count as lost.
    Unconfirmed(&'static str),
    CommitsMayBeLost(&'static str),
}

impl DatabaseObservation {
    pub fn assess_integrity(self) -> DatabaseIntegrity {
        use DatabaseIntegrity::{CommitsMayBeLost, Intact, Unconfirmed};
        match self {
            Self { is_copy: true, .. } => CommitsMayBeLost("The database was restored from a dump or copied."),
            Self { has_last_heartbeat: Some(false), .. } => {
                CommitsMayBeLost("The database has lost commits that it acknowledged.")
            }
            Self { has_new_timeline: true, had_synchronous_standby: false, .. } => {
                CommitsMayBeLost("The database was recovered from a backup, or an asynchronous standby was promoted.")
            }
            Self { has_last_heartbeat: Some(true), .. } => Intact,
            Self { has_new_timeline: true, .. } => {
                Unconfirmed("The database is on a new timeline, and no replica could confirm that it lost no commit.")
            }
            // A restored disk snapshot is indistinguishable from a crash.
            Self { has_restarted: true, had_running_replicas: true, .. } => {
                Unconfirmed("The database restarted, and no replica survived to confirm that it lost no commit.")
            }
            _ => Intact,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restart_or_synchronous_failover_requires_replica_confirmation() {
        let crash = DatabaseObservation { has_restarted: true, had_running_replicas: true, ..Default::default() };
        let failover = DatabaseObservation { has_new_timeline: true, had_synchronous_standby: true, ..crash };
        for observation in [crash, failover] {
            let assess =
                |has_last_heartbeat| DatabaseObservation { has_last_heartbeat, ..observation }.assess_integrity();
            assert_eq!(assess(Some(true)), DatabaseIntegrity::Intact);
            assert!(matches!(assess(Some(false)), DatabaseIntegrity::CommitsMayBeLost(_)));
            assert!(matches!(assess(None), DatabaseIntegrity::Unconfirmed(_)));
        }
        let maintenance = DatabaseObservation { had_running_replicas: false, ..crash };
        assert_eq!(maintenance.assess_integrity(), DatabaseIntegrity::Intact);
    }

    #[test]
    fn copy_or_asynchronous_failover_is_never_intact() {
        let confirmed = DatabaseObservation { has_last_heartbeat: Some(true), ..Default::default() };
        for observation in [
            DatabaseObservation { is_copy: true, ..confirmed },
            DatabaseObservation { has_new_timeline: true, ..confirmed },
        ] {
            assert!(matches!(observation.assess_integrity(), DatabaseIntegrity::CommitsMayBeLost(_)));
        }
    }
}

//! Settings, PMI and the launcher protocol of rmpi.

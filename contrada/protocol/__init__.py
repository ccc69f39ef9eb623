"""What router and client share: events, frames and limits."""

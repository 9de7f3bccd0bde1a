#pragma once

/// Marks a namespace block whose declarations a shared Plait exports.
#define PLAIT_API [[gnu::visibility("default")]]
